"""`python -m epgp` is the command line."""

from epgp.cli import main

if __name__ == "__main__":
    main()
