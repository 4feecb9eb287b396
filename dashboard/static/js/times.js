// The server writes times in UTC. A reader wants them in their own zone, and recent ones as an age.
const full = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function age(date) {
  const minutes = Math.floor((Date.now() - date) / 60_000);
  if (minutes < -1 || minutes >= 24 * 60) return full.format(date);
  if (minutes < 1) return "just now";
  return minutes < 60 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
}

export function localise(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const date = new Date(time.dateTime);
    time.title = full.format(date);
    time.textContent = age(date);
  }
}

setInterval(() => document.hidden || localise(document), 30_000);
