// Hands the server what it can't see: the part of the address after "#".
const form = document.getElementById("sign-in");
const page = form.elements.next.value;

function readFragment() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) {
    if (!page.includes("#")) form.elements.next.value = page + location.hash;
    return;
  }
  history.replaceState(null, "", location.pathname + location.search);
  form.elements.code.value = code;
  form.submit();
  form.elements.code.value = "";
}

// A link that is pasted over this very page does not load it again.
addEventListener("hashchange", readFragment);
readFragment();
