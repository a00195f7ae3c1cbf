"""Torsos, action heads, and the policy that combines them."""
