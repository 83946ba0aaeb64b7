title: With and without OGG's feature transform
about: Figure 7 and Table 2 of the OGG paper. A name with +f also gets the transform's features.
settings: {preset: paper, max_rows: 5000}
variants:
  ogg: {model: ogg}
  ogg without f: {model: ogg, ogg: {transform: false}}
  svm+f: {model: svm+f}
  svm: {model: svm}
  ann+f: {model: mlp+f}
  ann: {model: mlp}
  knn+f: {model: knn+f}
  knn: {model: knn}
  lr+f: {model: lr+f}
  lr: {model: lr}
  rf+f: {model: rf+f}
  rf: {model: rf}
  nb+f: {model: nb+f}
  nb: {model: nb}
arms: [centralised]
score: accuracy
