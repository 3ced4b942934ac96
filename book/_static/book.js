// What the theme lacks: clean search results, larger figures, true contents, the drawer, and print.
(() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const page = document.documentElement;

  function enlarge(image) {
    const dialog = document.body.appendChild(document.createElement("dialog"));
    dialog.className = "hs-large";
    dialog.innerHTML = '<button aria-label="Close">×</button>';
    dialog.append(Object.assign(new Image(), { src: image.src, alt: image.alt }));
    dialog.addEventListener("click", () => dialog.close());
    dialog.showModal();
    // It is an entry of the history, so that Back closes it and stays in the chapter.
    history.pushState(history.state, "");
    addEventListener("popstate", () => dialog.remove(), { once: true });
    dialog.addEventListener("close", () => history.back());
  }

  // The theme marks a section only when its heading passes by, which it does not in a jump.
  function markContents() {
    const links = all(".page-toc a[href^='#']").filter((link) => link.hash);
    const section = (link) => document.getElementById(decodeURIComponent(link.hash.slice(1)));
    const shown = links.filter((link) => section(link)?.checkVisibility());
    const height = (link) => section(link).getBoundingClientRect().top / innerHeight;
    const followed = shown.find((link) => link.hash === location.hash && height(link) >= 0 && height(link) < 1);
    const current = followed ?? shown.findLast((link) => height(link) < 0.3);
    for (const link of links) {
      link.classList.toggle("active", link === current);
      link.ariaCurrent = link === current ? "true" : null;
      link.parentElement.classList.toggle("active", link.parentElement.contains(current ?? null));
    }
  }

  let marking;
  addEventListener("scroll", () => {
    clearTimeout(marking);
    marking = setTimeout(markContents, 150);
  }, { passive: true });

  // An excerpt is plain text: a formula of one symbol becomes that symbol, and any other "…".
  function cleanExcerpts() {
    const greek = { alpha: "α", beta: "β", gamma: "γ", delta: "δ", eta: "η", theta: "θ", kappa: "κ",
      lambda: "λ", mu: "μ", nu: "ν", tau: "τ", varphi: "φ", ell: "ℓ", Lambda: "Λ", Theta: "Θ" };
    const toText = Search.htmlToText;
    Search.htmlToText = (html, anchor) => {
      const found = new DOMParser().parseFromString(html, "text/html");
      all("main .bd-header-article, #jb-print-docs-body, .bd-toc, footer", found).forEach((part) => part.remove());
      all(".cell_input, .hs-explorer, .hs-take-aways, summary > span", found).forEach((part) => part.remove());
      for (const formula of all(".math", found)) {
        const plain = formula.textContent.trim().slice(2, -2).replace(/\\(\w+)/g, (tex, name) => greek[name] ?? tex);
        formula.textContent = /[\\{^_]/.test(plain) ? "…" : plain;
      }
      return toText(found.documentElement.outerHTML, anchor);
    };
  }

  // A section whose heading is the query, such as "Figure 1", comes before any page that has its words.
  // Next comes one whose heading holds the query as a phrase.
  function preferHeadings() {
    const query = new URLSearchParams(location.search).get("q")?.trim().toLowerCase();
    Scorer.score = ([, title, , , score]) => {
      const heading = title.split(" > ").at(-1).toLowerCase();
      if (heading === query) return score + 100;
      return query?.includes(" ") && heading.includes(query) ? score + 50 : score;
    };
  }

  document.addEventListener("DOMContentLoaded", () => {
    for (const image of all(".hs-figure img")) {
      image.tabIndex = 0;
      image.addEventListener("click", () => enlarge(image));
      image.addEventListener("keydown", (event) => {
        if (event.key !== "Enter") return;
        event.preventDefault(); // or the same key would press the dialog's button
        image.click();
      });
    }
    if (typeof Search === "undefined") return;
    // The theme loads Search everywhere, so Sphinx takes every page for the list of hits.
    if (!location.pathname.endsWith("/search.html")) SphinxHighlight.highlightSearchWords();
    cleanExcerpts();
    preferHeadings();
    if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false; // no fetch
  });

  document.addEventListener("click", ({ target }) => {
    const link = target.closest("a");
    if (!link) return;
    const words = link.closest("ul.search") && all("input[name=q]").find((box) => box.value)?.value;
    if (words) link.search = new URLSearchParams({ highlight: words });
    link.closest("dialog")?.close(); // the drawer of contents
  });

  // Paper is white, and has nothing to unfold.
  let restore = () => {};
  window.addEventListener("beforeprint", () => {
    const theme = page.dataset.theme;
    const closed = all("details.hs-fold:not([open])");
    page.dataset.theme = "light";
    closed.forEach((fold) => (fold.open = true));
    restore = () => {
      page.dataset.theme = theme;
      closed.forEach((fold) => (fold.open = false));
    };
  });
  window.addEventListener("afterprint", () => restore());
})();
