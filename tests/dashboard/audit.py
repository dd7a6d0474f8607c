"""What keeps a person from using a page: axe-core's serious findings, and what is cut off or unnamed."""

import subprocess

from tests.dashboard.browser import LAPTOP, PHONE
from tests.support.services import require_program

AXE = "axe-core@^4.14"
# Only colours can be new in the third view.
COLOURS = {"runOnly": ["color-contrast", "link-in-text-block"]}
VIEWS = [("light", LAPTOP, {}), ("dark", PHONE, {}), ("dark", LAPTOP, COLOURS)]

SET_THEME = """async (theme) => {
  const root = document.documentElement;
  if (window.Alpine) Alpine.$data(root).adminTheme = theme;
  else root.classList.toggle("dark-mode", theme === "dark");
  await document.fonts.ready;
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
}"""
RUN_AXE = """async ([exclude, options]) => {
  const lesser = axe._audit.rules.filter(({ impact }) => ["minor", "moderate"].includes(impact));
  const rules = Object.fromEntries(lesser.map(({ id }) => [id, { enabled: false }]));
  const { violations } = await axe.run({ exclude }, { resultTypes: ["violations"], rules, ...options });
  return violations
    .flatMap(({ id, nodes }) => nodes.map(({ html, any }) => [id, html.slice(0, 200), any[0]?.message]))
    .map((parts) => parts.join(" "));
}"""
# Code, a model's tables and fields may scroll sideways. Nothing else may be wider than its place.
FIND_CUT = """() => [document.documentElement, ...document.querySelectorAll("#main *")]
  .filter((box) => box.clientWidth > 1 && box.scrollWidth > box.clientWidth + 1)
  .filter((box) => !box.parentElement || getComputedStyle(box).overflowX !== "visible")
  .filter((box) => !box.closest("pre, input, select, textarea, .rs-content table"))
  .filter((box) => !box.matches(".material-symbols-outlined"))
  .map((box) => `cut off ${box.cloneNode().outerHTML.slice(0, 200)}`)"""

# A screen reader lists buttons out of their rows. A turn of the playground may hold several blocks of code.
FIND_NAMESAKES = """() => [...document.querySelectorAll("#main :is(button, a.rs-button)")]
  .filter((button) => button.checkVisibility() && !button.closest(".rs-code-block, .rs-composer"))
  .map((button) => (button.ariaLabel ?? button.textContent).trim())
  .filter((name, index, names) => names.indexOf(name) < index)
  .map((name) => `several buttons are called ${name}`)"""
FIND_BARE_FIGURES = """() => [...document.querySelectorAll(".rs-table:not(.rs-roomy) td:not(:first-child)")]
  .filter((cell) => cell.closest("table").tHead?.checkVisibility() === false)
  .filter((cell) => /^[0-9–]/.test(cell.innerText))
  .filter((cell) => getComputedStyle(cell, "::before").content === "none")
  .map((cell) => `no heading for ${cell.innerText}`)"""


def install_axe(folder):
    """Returns its script."""
    command = [require_program("npm"), "install", "--prefix", folder, "--prefer-offline", "--no-audit", AXE]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (folder / "node_modules" / "axe-core" / "axe.min.js").read_text()


def findings(page, axe, exclude=(), views=VIEWS):
    """`exclude` holds selectors of parts that another page has shown to be sound."""
    page.evaluate(axe)
    page.add_style_tag(content="* { transition: none !important }")
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    for theme, size, options in views:
        page.set_viewport_size(size)
        page.evaluate(SET_THEME, theme)
        violations = page.evaluate(RUN_AXE, [list(exclude), options])
        for search in () if options else (FIND_CUT, FIND_NAMESAKES, FIND_BARE_FIGURES):
            violations += page.evaluate(search)
        for finding in violations:
            yield f"{theme}, {size['width']} px: {finding}"
