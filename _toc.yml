format: jb-book
root: book/index
parts:
  - caption: Start here
    chapters:
      - file: book/evening
      - file: book/setting
  - caption: The appendix
    chapters:
      - file: notebooks/A_main_theorems
      - file: notebooks/B_worst_case
      - file: notebooks/C_convex_inner_loss
      - file: notebooks/D_outer_gradient_descent
      - file: notebooks/E_curse_of_dimensionality
      - file: notebooks/F_bounded_loss
      - file: notebooks/G_experiments
  - caption: Going further
    chapters:
      - file: book/remedies
      - file: book/your_own_problem
      - file: book/beyond
  - caption: The replication
    chapters:
      - file: book/report
      - file: book/errata
  - caption: Reference
    chapters:
      - file: book/running
      - file: book/api
      - file: book/references
