title: Time and memory of OGG and its baselines
about: Figures 10 and 11 of the OGG paper. Each run has one core and a process of its own.
settings: {preset: paper, max_rows: 5000, rounds: 5}
models: [ogg, svm, ann, knn, lr, rf, nb, cnn, lstm, bilstm, gru, bigru, gcn, cnn-gru]
arms: [centralised]
