"""From traffic files to encoded rows. Imports neither torch nor Flower."""
