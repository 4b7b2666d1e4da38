// A browser that forces dark pages may still prefer the light scheme. It gets the dark one.
"use strict";

(() => {
  const probe = document.body.appendChild(document.createElement("div"));
  probe.style.cssText = "display: none; color-scheme: light; background-color: canvas";
  const isDarkForced = getComputedStyle(probe).backgroundColor !== "rgb(255, 255, 255)";
  probe.remove();
  for (const rule of isDarkForced ? document.styleSheets[0].cssRules : []) {
    if (rule.media?.mediaText === "(prefers-color-scheme: dark)") rule.media.mediaText = "all";
  }
})();
