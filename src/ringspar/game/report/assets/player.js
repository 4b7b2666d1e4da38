// The replay's controls and status lines.
"use strict";

(() => {
  const ids = ["replay-data", "play", "seek", "clock", "speed", "episode", "above", "side", "status"];
  const [data, play, seek, clock, speed, select, above, side, status] = ids.map((id) => document.getElementById(id));
  const game = JSON.parse(data.textContent);
  let episode, views, frameId = null;

  function describeAircraft(aircraft, index, t) {
    const now = Math.min(t, aircraft.ticks.at(-1));
    const point = getPointAt(aircraft, now);
    const shots = episode.interceptors.filter((shot) => shot.aircraft === index && isFlying(shot, t));
    const lockedCount = shots.filter((shot) => isLocked(shot, t)).length;
    return [
      isHit(aircraft, t) ? "shot down" : isDetected(aircraft, now) ? "detected" : "hidden",
      `${point.range.toFixed(0)} km ${episode.ships.length > 1 ? `from ship ${aircraft.ship + 1}` : "out"}`,
      `${(1000 * point.altitude).toFixed(0)} m up`,
      filterPast(aircraft.release, t).length && "weapon released",
      shots.length && `interceptors on it: ${shots.length}${lockedCount ? ` (${lockedCount} locked)` : ""}`,
      game.decoys && `decoys left: ${game.decoys - filterPast(aircraft.decoy, t).length}`,
    ];
  }

  const describeShip = (ship, index, t) => [
    isHit(ship, t) ? "destroyed" : "intact",
    `launches: ${episode.interceptors.filter((shot) => shot.ship === index && shot.launch <= t).length}`,
    t >= episode.end && index === episode.ships.length - 1 && `outcome: ${episode.outcome}`,
  ];

  function appendStatus(name, parts, color = "") {
    const title = Object.assign(document.createElement("b"), { textContent: name });
    title.style.color = color;
    status.appendChild(document.createElement("li")).append(title, " ", parts.filter(Boolean).join(" · "));
  }

  function render() {
    const t = seek.valueAsNumber;
    views.forEach((view) => view.draw(t));
    clock.textContent = `${Math.floor(t)} / ${episode.end} s`;
    status.replaceChildren();
    episode.aircraft.forEach((aircraft, index) =>
      appendStatus(`Aircraft ${index + 1}`, describeAircraft(aircraft, index, t), game.colors[index]));
    episode.ships.forEach((ship, index, { length }) =>
      appendStatus(length > 1 ? `Ship ${index + 1}` : "Ship", describeShip(ship, index, t)));
  }

  function createViews() {
    views = [new TopView(above, game, episode), new SideView(side, game, episode)];
    render();
  }

  function pause() {
    cancelAnimationFrame(frameId);
    frameId = null;
    play.textContent = "Play";
  }

  function advanceTime(previous, now) {
    const seconds = Math.min(now - previous, 250) / 1000; // a hidden tab resumes where it stopped
    const hasOnlyWeapons = seek.valueAsNumber > episode.aircraft[0].ticks.at(-1) + FADE_SECONDS;
    seek.valueAsNumber += seconds * speed.value * (hasOnlyWeapons ? 4 : 1);
    render();
    if (seek.valueAsNumber >= episode.end) return pause();
    frameId = requestAnimationFrame((next) => advanceTime(now, next));
  }

  play.onclick = () => {
    if (frameId !== null) return pause();
    if (seek.valueAsNumber >= episode.end) seek.value = 0;
    play.textContent = "Pause";
    frameId = requestAnimationFrame((now) => advanceTime(now, now));
  };
  seek.oninput = () => {
    pause();
    render();
  };
  select.onchange = () => {
    episode = game.episodes[select.selectedIndex];
    seek.max = episode.end;
    seek.value = 0;
    createViews();
  };
  select.onchange();
  new ResizeObserver(createViews).observe(above);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
})();
