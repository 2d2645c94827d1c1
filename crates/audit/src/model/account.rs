//! Compares the ways in which an account is named.

pub fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), Some("root" | "0"))
}

/// A container's unprivileged user is taken to have the first free uid.
pub fn is_same_account(user: &str, account: &str) -> bool {
    user == account
        || if is_root(user) {
            is_root(account)
        } else {
            account == "1000"
        }
}
