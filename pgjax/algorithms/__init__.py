"""The components of an algorithm: advantage estimators, the critic and update rules."""
