// Each view once, for a second browser.
visit(async () => {
  await follow(having(".findings li", "a table is allocated").querySelector(".faint a"));
  sees(`${RECORDED} .related`, "new_with_vtable");
  // That may have been the unit of `make`, if the run was too short to rank them.
  await go("#source");
  await follow(having("nav .units a", "loop in fill"));
  click(having(`${OPTIMIZED} .row`, "float_mul"));
  await follow(having(".details a", "machine code"));
  sees(`${CODE} .related`, "mul");
  await moving(() => history.back());
  sees(`${OPTIMIZED} [aria-selected]`, "float_mul");
  await follow(having(".tabs a", "Graph"));
  expect(all("svg .cyclic").length > 0, "a block in a loop");
  await follow(having("nav a", "Exits"));
  sees("td", "the loop ended");
  return "passed";
});
