"""Running variants: binding them to sizes, laying out their arenas, and launching them."""
