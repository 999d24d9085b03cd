mod decision;
mod groups;
mod requests;
