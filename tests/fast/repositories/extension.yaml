framework: torch==1.7.1
cuda: 10.2
python: 3.8
pip: [h5py, numpy, yacs]
source:
  point-nets: {path: extension, no_deps: true}
  grouping: {path: extension/ops, no_deps: true}
