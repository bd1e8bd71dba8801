package MasterHA::Command::Ctl::History;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::Report::Fields   qw(as_bytes as_text);
use MasterHA::Report::History  qw(in_order load_history);
use MasterHA::Report::Move     qw(describe_move);
use MasterHA::Report::Overview qw(history_text);
use MasterHA::State::Journal;

sub own_flags ($self) { return 'limit=i' => 20 }

sub check_flags ($self) {
    return $self->flag('limit') < 1 && $self->usage_error('--limit must be 1 or more.');
}

sub answer ( $self, $state, $ ) {
    my $limit   = $self->flag('limit');
    my $history = load_history( $state, $limit );
    my $moves   = $history->{moves};
    unshift @$moves, map { describe_move( $_->data ) } MasterHA::State::Journal->find($state) // ();
    splice @$moves, $limit if @$moves > $limit;
    return 0, history_text( as_text( $state->app ), in_order($history) ), %{ as_bytes($history) };
}

1;
