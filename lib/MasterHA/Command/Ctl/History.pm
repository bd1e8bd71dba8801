package MasterHA::Command::Ctl::History;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use JSON::PP                   ();
use MasterHA::Report::Move     qw(describe_move);
use MasterHA::Report::Overview qw(history_text);
use MasterHA::State::Journal;

sub own_flags ($self) { return 'limit=i' => 20 }

sub check_flags ($self) {
    return $self->flag('limit') < 1 && $self->usage_error('--limit must be 1 or more.');
}

sub answer ( $self, $state, $ ) {
    my @entries = MasterHA::State::Journal->moves( $state, $self->flag('limit') );
    unshift @entries, map { $_->data } MasterHA::State::Journal->find($state) // ();
    splice @entries, $self->flag('limit') if @entries > $self->flag('limit');
    my @moves    = map { describe_move($_) } @entries;
    my $as_bytes = JSON::PP->new->decode( JSON::PP->new->utf8->encode( \@moves ) );
    return 0, history_text( $state->app, @moves ), moves => $as_bytes;
}

1;
