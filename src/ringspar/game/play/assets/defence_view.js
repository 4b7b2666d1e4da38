// Draws the defence's picture with the classes of views.js. A click selects the nearest track.
"use strict";

const ACCENT = "var(--accent)";
const MAX_CLICK_PIXELS = 40;

class PlanView extends View {
  project({ east, north }) {
    const { extent, ships: [origin] } = this.episode;
    this.scale = Math.min(this.width, this.height) / 2 / extent.range;
    return [this.width / 2 + this.scale * (east - origin.east), this.height / 2 - this.scale * (north - origin.north)];
  }

  drawBackground() {
    const { ships, extent } = this.episode, [x, y] = this.project(ships[0]);
    for (const km of listGridValues(extent.range)) this.drawCircle([x, y], km * this.scale, GRID_STYLE);
    for (const ship of ships) {
      if (ship.is_afloat) this.drawCircle(this.project(ship), this.game.radii[1] * this.scale, { stroke: GOOD, alpha: 0.6 });
      this.drawText(ship.is_afloat ? "◆" : "✖", this.project(ship), ship.is_afloat ? TEXT : BAD, 12);
    }
  }
}

function createView(container, settings, activateControl) {
  container.innerHTML = `
    <div class="grid">
      <figure><figcaption>From above <span>green: release range</span></figcaption><canvas role="img" aria-label="Tracks from above"></canvas></figure>
      <figure><figcaption>Altitude against range <span>km</span></figcaption><canvas role="img" aria-label="Tracks from the side"></canvas></figure>
    </div>
    <ul id="picture"></ul>`;
  const canvases = [...container.querySelectorAll("canvas")], list = container.querySelector("ul");
  let state, extent;

  function drawTrack(view, track) {
    const pixel = view.project(track), isSelected = state.selected.includes(track.number);
    // An interceptor has only a timer, so it is drawn at that distance from its target.
    for (const { ship, seconds, is_locked } of track.interceptors) {
      const origin = view.project({ ...state.frame.ships[ship], range: 0, altitude: 0 });
      const fraction = Math.min(Math.max(seconds * settings.interceptor_speed / track.range, 0), 1);
      view.drawCircle(pixel.map((value, axis) => value + fraction * (origin[axis] - value)), 3.5, { stroke: BAD, fill: is_locked ? BAD : SURFACE, width: 1.5 });
    }
    if (view instanceof PlanView) {
      view.drawPath([pixel, [pixel[0] + 18 * Math.sin(track.course), pixel[1] - 18 * Math.cos(track.course)]], { stroke: ACCENT, width: 2 });
    }
    view.drawCircle(pixel, 9, { stroke: ACCENT, fill: isSelected ? ACCENT : SURFACE, width: 2 });
    view.drawText(track.number, pixel, isSelected ? SURFACE : TEXT, 12);
  }

  function describeTrack({ number, range, altitude, climb_rate, detected_seconds, interceptors }) {
    const soonest = Math.min(...interceptors.map((shot) => shot.seconds));
    return [
      `Track ${number}: ${range.toFixed(0)} km`,
      `${(1000 * altitude).toFixed(0)} m${climb_rate > 5 ? " ↑" : climb_rate < -5 ? " ↓" : ""}`,
      `seen ${detected_seconds} s`,
      interceptors.length && `${interceptors.length} fired, ${interceptors.some((shot) => shot.is_locked) ? "locked, " : ""}${Math.max(soonest, 0).toFixed(0)} s`,
    ].filter(Boolean).join(" · ");
  }

  function drawPicture() {
    if (!state) return;
    const { tick, ships, tracks } = state.frame;
    [PlanView, SideView].forEach((ViewType, index) => {
      const canvas = canvases[index], view = new ViewType(canvas, settings, { extent, ships });
      view.drawBackground();
      tracks.forEach((track) => drawTrack(view, track));
      canvas.onpointerdown = ({ offsetX, offsetY }) => {
        const distances = tracks.map((track) => view.project(track)).map(([x, y]) => Math.hypot(x - offsetX, y - offsetY));
        const distance = Math.min(...distances);
        if (distance < MAX_CLICK_PIXELS) activateControl(tracks[distances.indexOf(distance)].number);
      };
    });
    const waits = ships.map((ship) => (!ship.is_afloat ? "destroyed" : ship.launch_wait ? `in ${ship.launch_wait} s` : "now"));
    const lines = [`${tick} s · Next launch: ${waits.join(", ")}`, ...(tracks.length ? tracks.map(describeTrack) : ["No aircraft detected"])];
    list.replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
  }

  new ResizeObserver(drawPicture).observe(canvases[0]);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawPicture);
  return (next) => {
    if (next.game !== state?.game) extent = { ...settings.extent };
    state = next;
    for (const track of state.frame.tracks) {
      for (const axis of ["range", "altitude"]) extent[axis] = Math.max(extent[axis], 1.05 * track[axis]);
    }
    drawPicture();
  };
}
