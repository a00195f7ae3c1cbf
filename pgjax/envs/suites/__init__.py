"""MuJoCo Playground, Brax, Jumanji, Craftax and Navix, through one adapter over jax-envelope."""
