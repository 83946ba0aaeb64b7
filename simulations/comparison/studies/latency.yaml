title: Latency against batch size
about: The detection delay of the STWGA paper's networks, at their paper sizes. Training is brief.
settings: {preset: paper, max_rows: 2000, rounds: 2}
models: [stwga, cnn-softmax, cnn-lstm, alexnet, s-ndae, cwgan-cssae]
arms: [centralised]
figures: [latency]
