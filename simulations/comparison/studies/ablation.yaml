title: What each module of STWGA adds
about: Table 3 of the STWGA paper.
settings: {max_rows: 60000}
variants:
  stwga: {model: stwga}
  attention: {model: stwga, stwga: {cnn: false, lstm: false}}
  cnn and attention: {model: stwga, stwga: {lstm: false}}
  attention and lstm: {model: stwga, stwga: {cnn: false}}
arms: [three-tier]
