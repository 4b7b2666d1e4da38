() => {
  const faults = [], root = document.documentElement;
  for (const node of [root, ...document.querySelectorAll(".wide")]) {
    if (node.scrollWidth > node.clientWidth) faults.push(`scrolls sideways: ${node.localName}`);
  }

  const parseColor = (text) => text.match(/[\d.]+/g).map(Number);
  const linearize = (value) => (value <= 10.3 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const getLuminance = ([r, g, b]) => 0.2126 * linearize(r) + 0.7152 * linearize(g) + 0.0722 * linearize(b);

  function getBackground(node) {
    const [r, g, b, alpha = 1] = parseColor(getComputedStyle(node).backgroundColor);
    if (alpha === 1) return [r, g, b];
    return getBackground(node.parentElement).map((under, i) => under + alpha * ([r, g, b][i] - under));
  }

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const text = walker.currentNode.data.trim(), node = walker.currentNode.parentElement;
    const plot = node.closest(".plot"), isSvg = node instanceof SVGElement;
    if (!text || !node.checkVisibility({ opacityProperty: true }) || (isSvg && !plot)) continue;
    const range = document.createRange();
    range.selectNode(walker.currentNode);
    const box = range.getBoundingClientRect();
    const limits = (plot ?? node.closest("section, header, footer")).getBoundingClientRect();
    if (box.width && (box.left < limits.left - 1 || box.right > limits.right + 1)) faults.push(`cut off: ${text}`);
    if (node.closest(".heatmap-label")) continue; // its background is an image
    const color = parseColor(getComputedStyle(node)[isSvg ? "fill" : "color"]);
    const [dark, light] = [color, getBackground(node)].map(getLuminance).sort((a, b) => a - b);
    if ((light + 0.05) / (dark + 0.05) < 4.5) faults.push(`low contrast: ${text}`); // WCAG AA
  }
  return faults;
}
