// Where a page opens: where the reader left it, or else at the link's target or the search hit.
// The browser cannot do this itself, since folds and sliders forget their state, and typesetting
// the formulas moves everything. So each entry of the history keeps its own place.
(() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const folds = () => all("article details");
  const blocks = () => all("article :is(h1, h2, h3, h4, h5, p, pre, img, div.math, .hs-explorer)");
  const controls = (type) => all(`article .hs-explorer input[type=${type}]`);
  const plain = (text) => text.toLowerCase().replace(/[\s-]+/g, " ");

  history.scrollRestoration = "manual";
  const placeOnLoad = history.state?.place; // read now: Sphinx's search clears the state
  const query = plain(new URLSearchParams(location.search).get("highlight") ?? ""); // and this
  let arriving = true;
  let landedAt; // the scroll position that the page was given before it was typeset
  let readerMoved = false;
  let timer;

  // The open folds, the controls, and the first block on the screen with its distance from the top.
  function currentPlace() {
    const open = folds().flatMap((fold, i) => (fold.open ? [i] : []));
    const onScreen = (block) => block.checkVisibility() && block.getBoundingClientRect().bottom > 0;
    const block = blocks().findIndex(onScreen);
    const top = blocks()[block]?.getBoundingClientRect().top;
    const radios = controls("radio").map((input) => input.checked);
    const sliders = controls("range").map((input) => input.value);
    return { open, radios, sliders, block, top, scrollY };
  }

  function remember() {
    clearTimeout(timer);
    if (!arriving) history.replaceState({ place: currentPlace() }, "");
  }

  function rememberSoon() {
    clearTimeout(timer);
    timer = setTimeout(remember, 200);
  }

  function unfold(place) {
    folds().forEach((fold, i) => (fold.open = place.open.includes(i)));
  }

  // The buttons first, since they decide how far a slider goes.
  function setControls({ radios = [], sliders = [] }) {
    controls("radio").forEach((input, i) => radios[i] && input.click());
    controls("range").forEach((input, i) => {
      if (i >= sliders.length || input.value === sliders[i]) return;
      input.value = sliders[i];
      input.dispatchEvent(new Event("input", { bubbles: true }));
    });
  }

  function goBackTo(place) {
    const block = place.scrollY > 0 && blocks()[place.block];
    const top = block ? scrollY + block.getBoundingClientRect().top - place.top : place.scrollY;
    scrollTo({ top, behavior: "instant" });
  }

  function reveal(target) {
    for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) {
      fold.open = true;
    }
    target.querySelector(":scope > details.hs-fold")?.setAttribute("open", "");
    const block = target.matches("span") ? "center" : "start";
    target.scrollIntoView({ block, behavior: "instant" });
  }

  function target() {
    const named = document.getElementById(decodeURIComponent(location.hash.slice(1)));
    const hits = all("article span.highlighted").filter((hit) => !hit.closest(".tag_attempt"));
    const inPhrase = (hit) => plain(hit.parentElement.textContent).includes(query);
    const phrases = query.includes(" ") ? hits.filter(inPhrase) : [];
    return named ?? phrases[0] ?? hits.find((hit) => hit.checkVisibility()) ?? hits[0];
  }

  function goTo(place) {
    if (place) goBackTo(place);
    else if (target()) reveal(target());
    return Boolean(place || target());
  }

  // Go there at once, since a page that waits at the top invites a scroll. From then on only the
  // reader changes the scroll position, so `arrive` can tell how far they have gone.
  function land(place) {
    arriving = true;
    readerMoved = false;
    document.documentElement.style.overflowAnchor = "none";
    if (place) unfold(place);
    landedAt = goTo(place) ? scrollY : undefined;
  }

  // Go there again once the formulas are set, and on by as much as the reader has scrolled.
  async function arrive(place) {
    await window.MathJax?.startup?.promise;
    await document.fonts.ready;
    await new Promise(requestAnimationFrame);
    const scrolled = readerMoved ? scrollY - landedAt : 0; // NaN if there was nowhere to land
    if (!Number.isNaN(scrolled) && goTo(place)) scrollBy({ top: scrolled, behavior: "instant" });
    document.documentElement.style.overflowAnchor = "";
    arriving = false;
    remember();
  }

  function jump(place) {
    land(place);
    arrive(place);
  }

  for (const type of ["wheel", "touchmove", "keydown", "pointerdown"]) {
    addEventListener(type, () => (readerMoved = true), { passive: true });
  }
  addEventListener("DOMContentLoaded", () => {
    if (placeOnLoad) setControls(placeOnLoad);
    land(placeOnLoad);
    history.replaceState({ place: placeOnLoad }, ""); // for a reader who leaves before it is set
  });
  addEventListener("load", () => setTimeout(arrive, 50, placeOnLoad)); // Sphinx marks its hits late
  // Within a page, a followed link has no state, and Back and Forward have one.
  addEventListener("popstate", (event) => jump(event.state?.place));
  addEventListener("scroll", rememberSoon, { passive: true });
  addEventListener("toggle", rememberSoon, true);
  addEventListener("input", rememberSoon);
  addEventListener("beforeunload", remember);
  addEventListener("click", (event) => {
    const link = event.target.closest("a");
    remember();
    if (link?.hash && link.href === location.href) setTimeout(jump); // Firefox has no popstate for it
  }, true);
})();
