mod grading;
mod items;
mod published;
