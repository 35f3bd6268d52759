// The body of a function that lists the text in view which cannot be read, and says why.

const luminance = (color) => color.match(/[\d.]+/g).slice(0, 3).map((part) => part / 255)
  .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
  .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
const behind = (node, color = getComputedStyle(node).backgroundColor) =>
  color === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : color;

const width = document.documentElement.clientWidth;
const faults = document.documentElement.scrollWidth > width ? ["the page is too wide"] : [];
for (const node of document.body.querySelectorAll("*")) {
  const hasText = [...node.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim());
  if (!hasText || !node.checkVisibility()) continue;
  const both = [getComputedStyle(node).color, behind(node)].map(luminance);
  // WCAG's level AA.
  if (Math.max(...both) / Math.min(...both) < 4.5 || getComputedStyle(node).opacity < 1) faults.push(`faint: ${node.textContent}`);
  // A list shows only the start of an error.
  const box = node.closest("td, th") ?? node;
  const isCut = box.scrollWidth > box.clientWidth + 1 || box.getBoundingClientRect().right > width;
  if (isCut && !box.matches(".error")) faults.push(`cut off: ${node.textContent}`);
}
return faults;
