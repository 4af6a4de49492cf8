from playwright.sync_api import expect

PATIENCE_MS = 30_000
expect.set_options(timeout=PATIENCE_MS)


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()


def refresh(page):
    """As when somebody comes back to the window, which saves waiting for the next refresh."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def sign_out(page, refusals):
    refusals.append("401")  # of a read that is under way
    press(page, "Sign out")


def sign_in(page, token):
    page.get_by_label("Token").fill(f" {token} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
