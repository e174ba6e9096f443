"""`python -m raysample`."""

from raysample.cli import main

if __name__ == "__main__":
    main()
