// In a narrow window, what a click leads to is in view.
visit(async () => {
  const isShown = (selector) => expect(isInView(all(selector)[0]), `${selector} is out of view`);
  expect(innerWidth < 800, "a narrow window");
  await follow(having(".findings li", "a table is allocated").querySelector("a"));
  isShown(".source [aria-selected]");
  isShown(".details a");
  await follow(having("nav .units a", "loop in fill"));
  isShown("main h2");
  click(all(`${RECORDED} .row`)[0]);
  isShown(".details pre");
  await follow(having("nav a", "Exits"));
  isShown("tbody tr");
  await follow(having("tbody tr", "the loop ended").lastChild.firstChild);
  isShown(".rows:not([aria-label=Source]) [aria-selected]");
  expect(document.documentElement.scrollWidth <= innerWidth, "the page is wider than the window");
  return "passed";
});
