// Says at once that a check is under way; the server's own word comes with the next update.
document.addEventListener("submit", ({ target }) => {
  if (target.id !== "check") return;
  target.querySelector("button").disabled = true;
  document.getElementById("checking").hidden = false;
});
