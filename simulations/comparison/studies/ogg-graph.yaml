title: OGG's graph, by k and by distance
about: The graph matters only where the flows are in capture order, and so have windows.
settings: {max_rows: 20000, local_epochs: 1}
variants:
  k 1: {model: ogg}
  k 3: {model: ogg, ogg: {neighbours: 3}}
  k 5: {model: ogg, ogg: {neighbours: 5}}
  k 10: {model: ogg, ogg: {neighbours: 10}}
  cosine: {model: ogg, ogg: {metric: cosine}}
  mahalanobis: {model: ogg, ogg: {metric: mahalanobis}}
arms: [centralised]
