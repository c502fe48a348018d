import { render } from 'preact';
render(<h1>nest-jetstream</h1>, document.body);
