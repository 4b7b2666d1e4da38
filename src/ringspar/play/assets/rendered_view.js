// Shows the environment's frames, which arrive in base64 as whole images or as patches of raw pixels.
"use strict";

function createView(container) {
  const canvas = Object.assign(document.createElement("canvas"), { id: "frame", role: "img", ariaLabel: "The game" });
  // A canvas in memory, since each frame is decoded there and drawn once.
  const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true });
  container.append(canvas);
  let pendingFrames = [], isDecoding = false;

  function resizeCanvas(width, height) {
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.style.setProperty("--aspect-ratio", width / height);
    canvas.style.imageRendering = width < 128 ? "pixelated" : "";
  }

  // A Blob is slower, since its bytes pass through the browser's main process.
  async function decodeImage(data, type) {
    if (!window.ImageDecoder) return createImageBitmap(new Blob([data], { type }));
    const decoder = new ImageDecoder({ data, type });
    return (await decoder.decode().finally(() => decoder.close())).image;
  }

  async function drawFrame({ patch, type, data }) {
    const text = atob(data), bytes = new Uint8ClampedArray(text.length), [left, top, width] = patch ?? [0, 0];
    for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
    const image = await (patch ? createImageBitmap(new ImageData(bytes, width)) : decodeImage(bytes, type));
    if (!patch) resizeCanvas(image.displayWidth ?? image.width, image.displayHeight ?? image.height);
    context.drawImage(image, left, top);
    image.close();
  }

  // A whole image supersedes the frames that are pending. A patch depends on them.
  return async ({ frame }) => {
    if (!frame.patch) pendingFrames = [];
    pendingFrames.push(frame);
    if (isDecoding) return;
    isDecoding = true;
    while (pendingFrames.length) await drawFrame(pendingFrames.shift()).catch(console.error);
    isDecoding = false;
  };
}
