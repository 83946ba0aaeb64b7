title: OGG and the models that its paper compares with
about: Figures 8 and 9 of the OGG paper, with the settings of its Table 1.
settings: {preset: paper, max_rows: 5000}
models: [ogg, svm, ann, knn, lr, rf, nb, cnn, lstm, bilstm, gru, bigru, gcn, cnn-gru]
arms: [centralised]
score: accuracy
