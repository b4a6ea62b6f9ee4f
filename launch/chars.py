"""`erbp chars`."""

from erbp_jax.launch.main import program

if __name__ == "__main__":
    program("chars")
