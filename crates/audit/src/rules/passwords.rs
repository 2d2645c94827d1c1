//! What several rules ask about passwords.

use crate::catalog::secrets::names_password;
use crate::model::{Container, Project, Secrecy};
use crate::source::Span;

pub fn weak_password_of(project: &Project, container: &Container) -> Option<Span> {
    let index = project
        .containers
        .iter()
        .position(|other| std::ptr::eq(other, container));
    let first = project.credentials.partition_point(|credential| {
        credential.container.is_some() && credential.container < index
    });
    let own = project
        .credentials
        .iter()
        .skip(first)
        .take_while(|credential| credential.container == index);
    own.filter(|credential| {
        credential.kind == Secrecy::WeakPassword && names_password(&credential.name)
    })
    .map(|credential| credential.value.span)
    .next()
}
