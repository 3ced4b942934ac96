# The conda way in:  conda env create -f environment.yml && conda activate hostab-nb
# There, run `jupyter-book build .` and `pytest` directly: the Makefile always makes its own .venv.
name: hostab-nb
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  # the package (the -base builds leave out Qt)
  - cycler>=0.11
  - filelock>=3.13.1
  - matplotlib-base>=3.8.4
  - mlxtend>=0.23.1
  - mpmath>=1.3
  - numpy>=1.26.4
  - pandas>=2.2.2
  - pillow>=10.3
  - pooch>=1.8.1
  - pytorch-cpu=2.13
  - scikit-learn>=1.5.2
  - scipy>=1.13
  - seaborn-base>=0.13.2
  - sympy>=1.13.3
  - tqdm>=4.66.2
  # the book
  - ipykernel
  - ipython
  - jupyter-book=1.0.4.post1
  - optuna
  # a cluster
  - distributed>=2025.5
  # development
  - hypothesis
  - jupyterlab
  - mypy>=2
  - nbmake=1.5.5
  - nbstripout
  - pandas-stubs
  - psutil
  - pytest<10
  - pytest-xdist
  - python-build
  - ruff
  - scipy-stubs
  - setuptools>=77
  - types-tqdm
  - pip
  - pip:
      - playwright
      - pydata-sphinx-theme==0.17.1
      - sphinx-book-theme==1.3.0
      - sphinx-mathjax-offline==0.0.2
      - torchopt
      - -e .
