title: Training on one data set and testing on another
about: Portable features, and benign against attack, since data sets name their attacks differently.
settings: {features: portable, task: binary, max_rows: 60000}
arms: [three-tier]
crossed: true
