title: Inside OGG
about: The OGG paper's figures of class balance, distances and embeddings, from the first seed.
settings: {preset: paper, max_rows: 20000}
models: [ogg]
arms: [centralised]
figures: [class-balance, distance-map, embedding]
