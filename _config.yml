title: Stability of hyperparameter optimization
author: the hostab-nb contributors
copyright: "2026"
only_build_toc_files: true
# only_build_toc_files alone would still walk .venv.
exclude_patterns: [".*", "**/.*", _build, build, src, tests, benchmarks, book/_includes, README.md, CHANGELOG.md, CONTRIBUTING.md]

execute:
  execute_notebooks: cache # book/_ext/hostab_execute.py decides what is stale
  timeout: 600 # seconds for one cell
  raise_on_error: true
  show_tb: true

parse:
  myst_enable_extensions: [amsmath, colon_fence, dollarmath]

launch_buttons:
  binderhub_url: "" # Binder needs a public repository

sphinx:
  recursive_update: true # merge html_theme_options with Jupyter Book's own
  local_extensions:
    hostab_api: book/_ext
    hostab_downloads: book/_ext
    hostab_execute: book/_ext
    hostab_pages: book/_ext
    hostab_quotes: book/_ext
  extra_extensions:
    - sphinx-mathjax-offline
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx.ext.viewcode
  config:
    html_theme_options:
      navbar_persistent: [] # otherwise the menu button is dead and there are two search boxes
      show_toc_level: 1
    html_context:
      default_mode: auto
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js, place.js]
    mathjax3_config:
      options: { menuOptions: { settings: { inTabOrder: false } } } # or Tab stops at every formula
    copybutton_prompt_text: '>>> |\.\.\. '
    copybutton_prompt_is_regexp: true
    myst_heading_anchors: 4
    myst_heading_slug_func: hostab_pages.lab_slug
    nb_render_markdown_format: myst # captions and tables hold math
    nb_merge_streams: true
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    python_use_unqualified_type_names: true # or a type shows its private module
    autodoc_member_order: bysource
    autodoc_typehints: none # most are Any, and the descriptions say more
    toc_object_entries_show_parents: hide
    napoleon_use_ivar: true # a dataclass's fields would otherwise be described twice
