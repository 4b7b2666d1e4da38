// Draws an episode at time t. A point is {x, y, altitude, range} in km; a shot is an interceptor.
"use strict";

const AXES = ["x", "y", "altitude", "range"];
const FADE_SECONDS = 12; // of a decoy or a void interceptor
const STYLE = getComputedStyle(document.body);

// A canvas does not understand a color such as "var(--text)".
const resolveColor = (color) => color?.replace(/var\((.*)\)/, (_, name) => STYLE.getPropertyValue(name));
const [TEXT, MUTED, SURFACE, SEA, BAD, DECOY, DETECTED, GOOD, ...FILLS] =
  ["text", "muted", "surface", "border", "bad", "decoy", "detected", "good", "detected-fill", "zone-fill"]
    .map((name) => `var(--${name})`);
const ZONE_STYLES = [{ stroke: DETECTED, fill: FILLS[0] }, { stroke: GOOD, fill: FILLS[1] }];
const GRID_STYLE = { stroke: TEXT, alpha: 0.08 };

const filterPast = (ticks, t) => ticks.filter((tick) => tick <= t);
const isHit = (track, t) => filterPast(track.hit, t).length > 0;
const isDetected = (aircraft, t) => aircraft.detections.some(([start, stop]) => start <= t && t < stop);
const isFlying = (shot, t) => shot.launch <= t && t < (shot.end ?? Infinity);
const isLocked = (shot, t) => (shot.lock ?? Infinity) <= t;
const createPoint = (getValue) => Object.fromEntries(AXES.map((axis) => [axis, getValue(axis)]));
const getPoint = (track, index) => createPoint((axis) => track[axis].at(index));
const lerp = (from, to, fraction) => createPoint((axis) => from[axis] + fraction * (to[axis] - from[axis]));

function getPointAt(track, t) {
  const next = track.ticks.findIndex((tick) => tick > t);
  if (next <= 0) return getPoint(track, next); // -1 is the last point
  const [before, after] = track.ticks.slice(next - 1, next + 1);
  return lerp(getPoint(track, next - 1), getPoint(track, next), (t - before) / (after - before));
}

function listGridValues(max) {
  const power = 10 ** Math.floor(Math.log10(max / 5));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= max / 5);
  return Array.from({ length: Math.floor(max / step) }, (_, i) => +((i + 1) * step).toPrecision(6));
}

class View {
  constructor(canvas, game, episode) {
    Object.assign(this, { game, episode, width: canvas.clientWidth, height: canvas.clientHeight });
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(this.context, { lineJoin: "round", textAlign: "center", textBaseline: "middle" });
  }

  draw(t) {
    this.context.clearRect(0, 0, this.width, this.height);
    this.drawBackground(t);
    const { aircraft, ships, weapons, interceptors } = this.episode;
    for (const weapon of weapons.filter((weapon) => weapon.ticks[0] <= t)) {
      this.drawTrail(weapon, t, { stroke: TEXT, width: 1.3, dash: [4, 3] });
      this.drawCircle(this.locate(weapon, t), 3, { fill: TEXT });
    }
    interceptors.forEach((shot) => this.drawInterceptor(shot, t));
    for (const ship of ships) {
      const [symbol, color] = isHit(ship, t) ? ["✖", BAD] : ["◆", TEXT];
      this.drawText(symbol, this.locate(ship, t), color, ships.length > 1 ? 13 : 18);
    }
    aircraft.forEach((track, index) => this.drawAircraft(track, this.game.colors[index], t));
  }

  drawAircraft(aircraft, color, t) {
    const now = Math.min(t, aircraft.ticks.at(-1));
    const locate = (time) => this.locate(aircraft, time);
    this.drawTrail(aircraft, Infinity, { stroke: color, alpha: 0.16 });
    this.drawTrail(aircraft, now, { stroke: color, width: 2 });
    for (const tick of filterPast(aircraft.release, t)) this.drawText("★", locate(tick), TEXT, 14);
    for (const tick of filterPast(aircraft.decoy, t)) {
      this.drawText("✱", locate(tick), DECOY, 14 + 16 * Math.max(1 - (t - tick) / FADE_SECONDS, 0));
    }
    if (isHit(aircraft, t)) return this.drawText("✖", locate(now), BAD, 20);
    if (isDetected(aircraft, now)) this.drawCircle(locate(now), 11, { stroke: DETECTED, width: 2.5 });
    const [[x, y], [x0, y0], [x1, y1]] = [now, now - 1, now + 1].map(locate);
    const heading = Math.atan2(y1 - y0, x1 - x0);
    const arrow = [[0, 9], [2.4, 8], [Math.PI, 2], [-2.4, 8]].map(([angle, length]) =>
      [x + length * Math.cos(heading + angle), y + length * Math.sin(heading + angle)]);
    this.drawPath(arrow, { fill: color });
  }

  // An interceptor has only a timer, so it is drawn at the elapsed fraction of the line to its target.
  drawInterceptor(shot, t) {
    const aircraft = this.episode.aircraft[shot.aircraft];
    const now = Math.min(t, shot.end ?? aircraft.ticks.at(-1));
    const alpha = shot.end === null ? 1 : 1 - (t - now) / FADE_SECONDS;
    if (t < shot.launch || alpha <= 0) return;
    const fraction = Math.min((now - shot.launch) / (shot.arrival - shot.launch), 1);
    const origin = getPointAt(this.episode.ships[shot.ship], shot.launch);
    const pixel = this.project(lerp(origin, getPointAt(aircraft, now), fraction));
    const stroke = isFlying(shot, t) ? BAD : MUTED;
    this.drawCircle(pixel, 3.5, { stroke, fill: isLocked(shot, t) ? stroke : SURFACE, width: 1.5, alpha });
  }

  locate(track, t) {
    return this.project(getPointAt(track, t));
  }

  drawTrail(track, t, style) {
    const pixels = filterPast(track.ticks, t).map((_, index) => this.project(getPoint(track, index)));
    this.drawPath([...pixels, this.locate(track, t)], style);
  }

  drawPath(pixels, style) {
    this.context.beginPath();
    pixels.forEach((pixel) => this.context.lineTo(...pixel));
    this.paintPath(style);
  }

  drawCircle(center, radius, style) {
    this.context.beginPath();
    this.context.arc(...center, radius, 0, 2 * Math.PI);
    this.paintPath(style);
  }

  paintPath({ stroke, fill, width = 1, dash = [], alpha = 1 }) {
    const { context } = this;
    Object.assign(context, { strokeStyle: resolveColor(stroke), fillStyle: resolveColor(fill), lineWidth: width, globalAlpha: alpha });
    context.setLineDash(dash);
    if (fill) context.fill();
    if (stroke) context.stroke();
  }

  drawText(text, [x, y], color = MUTED, size = 11) {
    Object.assign(this.context, { font: `${size}px ${STYLE.fontFamily}`, fillStyle: resolveColor(color), globalAlpha: 1 });
    // Text whose position is on the canvas is shifted so that all of it is.
    if (x < 0 || x > this.width || y < 0 || y > this.height) return;
    const shiftInside = (center, length, limit) => Math.min(Math.max(center, length / 2), limit - length / 2);
    const { width } = this.context.measureText(text);
    this.context.fillText(text, shiftInside(x, width, this.width), shiftInside(y, size, this.height));
  }
}

class TopView extends View {
  constructor(...args) {
    super(...args);
    [this.x, this.y] = ["x", "y"].map((axis) => {
      const values = [...this.episode.ships, ...this.episode.aircraft].flatMap((track) => track[axis]);
      const [min, max] = [Math.min(...values), Math.max(...values)];
      return { center: (min + max) / 2, length: max - min };
    });
    this.scale = Math.min((0.9 * this.width) / this.x.length, (0.85 * this.height) / this.y.length);
  }

  project({ x, y }) {
    return [this.width / 2 + this.scale * (x - this.x.center), this.height / 2 - this.scale * (y - this.y.center)];
  }

  drawBackground(t) {
    const centers = this.episode.ships.map((ship) => this.locate(ship, t));
    // A zone depends on the altitude, so this view has only its furthest range.
    ZONE_STYLES.forEach(({ stroke }, zone) => {
      const style = { stroke, width: 1.5, alpha: centers.length > 1 ? 0.5 : 1 };
      centers.forEach((center) => this.drawCircle(center, this.game.radii[zone] * this.scale, style));
    });
    const [x, y] = this.project({ x: 0, y: 0 });
    for (const km of listGridValues(this.episode.extent.range)) {
      this.drawCircle([x, y], km * this.scale, GRID_STYLE);
      this.drawText(km, [x + km * this.scale, y + 14]);
    }
  }
}

class SideView extends View {
  project({ range = 0, altitude = 0 }) {
    const { extent } = this.episode;
    return [30 + ((this.width - 36) * range) / extent.range, (this.height - 22) * (1 - altitude / extent.altitude / 1.05)];
  }

  drawBackground() {
    const { width, height, episode: { extent } } = this;
    const [left, sea] = this.project({});
    this.game.zones.forEach(([ranges, altitudes], zone) =>
      this.drawPath(ranges.map((range, i) => this.project({ range, altitude: altitudes[i] })), ZONE_STYLES[zone]));
    this.drawPath([[0, sea], [width, sea], [width, height], [0, height]], { fill: SEA });
    for (const range of listGridValues(extent.range)) {
      const [x] = this.project({ range });
      this.drawPath([[x, 0], [x, sea]], GRID_STYLE);
      this.drawText(range, [x, sea + 12]);
    }
    for (const altitude of listGridValues(extent.altitude)) {
      const [, y] = this.project({ altitude });
      this.drawPath([[left, y], [width, y]], GRID_STYLE);
      this.drawText(altitude, [left / 2, y]);
    }
  }
}
