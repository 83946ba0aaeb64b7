# The OGG paper's experiment, for whole days of CICIDS2017 in their original order. It has not been
# run on those files.
#   fedids compare benchmarks/ogg-cicids2017.yaml --data MachineLearningCVE/ --out runs/ogg-paper
model: ogg
preset: paper
arms: [centralised]
rounds: 100
seed: 42
# The paper draws its 80/20 split at random, and does not say how it then forms windows of
# consecutive flows. Here a random split scores each flow alone. `--split time` keeps the windows.
split: random
