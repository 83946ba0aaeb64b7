"""From paths to batches of cells: containers and file formats, which know no data set."""
