// The address names all that the reader has chosen:
//
//   #source/FILE/LINE   #exits   #search/WORDS
//   #unit/ID/TAB?step=N&CHOICE   where CHOICE is recorded=N, optimized=N, instruction=N, exit=N,
//                                line=FILE/LINE or zoom=FACTOR
//
// Invariant: a link adds an entry to the history, and a choice within a view replaces the latest.

/**
 * What fills the main part of the page. `open` is called once it is there, and `result` is the
 * part that a narrow window should show.
 * @typedef {{nodes: Child[], open?: () => void, result?: HTMLElement}} View
 */

/** Its message says what is wrong. */
class BadAddress extends Error {}

/**
 * The number in `text`, which must be below `count`.
 * @param {number} count
 * @param {string} text
 * @param {string} noun
 */
function indexIn(count, text, noun) {
  if (/^\d+$/.test(text) && Number(text) < count) return Number(text);
  throw new BadAddress(`there is no ${noun} ${text}`);
}

const scrollers = () => [...document.querySelectorAll("main .scroll")];

/**
 * What is still to be noted, since browsers refuse to change the history as often as a held key
 * repeats. `shown` is the address that the page shows, unless it is on its way to another.
 * @type {{address: string, shown: ?string, timer: number, isDue: boolean}}
 */
const memory = { address: "", shown: null, timer: 0, isDue: false };

function store() {
  memory.isDue = false;
  if (memory.shown !== location.hash) return;
  const offsets = scrollers().map((node) => [node.scrollLeft, node.scrollTop]);
  history.replaceState({ offsets, pageOffset: scrollY }, "", memory.address || location.href);
  memory.shown = location.hash;
}

/**
 * Notes the reader's place in the latest entry of the history.
 * @param {string} address
 */
function remember(address = memory.address) {
  const PAUSE = 300;
  Object.assign(memory, { address, isDue: true });
  if (memory.timer) return;
  store();
  memory.timer = setTimeout(() => {
    memory.timer = 0;
    if (memory.isDue) remember();
  }, PAUSE);
}

/** The history has moved to another entry, which is not to get the place in the one before. */
function forget() {
  clearTimeout(memory.timer);
  Object.assign(memory, { address: "", shown: null, timer: 0, isDue: false });
}

/**
 * Scrolls to where the reader was, and tells whether the entry has been shown before.
 * @param {?{offsets: [number, number][], pageOffset: number}} state
 */
function restore(state) {
  if (!state) return false;
  scrollers().forEach((node, index) => node.scrollTo(...(state.offsets[index] ?? [0, 0])));
  scrollTo(0, state.pageOffset);
  return true;
}
