title: STWGA and the networks that its paper compares with
about: Table 2 of the STWGA paper, with each method as published.
settings: {preset: paper, max_rows: 5000, split: random}
models: [stwga, cnn-softmax, cnn-lstm, alexnet, s-ndae, cwgan-cssae]
arms: [centralised, flat]
score: accuracy
