package MasterHA::Operation::Failover::Inheritance;
use MasterHA::Class;

use MasterHA::Decision::ScheduledEvents;
use MasterHA::Error qw(attempt error_cause);
use Types::Standard qw(Bool);

# What the old master leaves to the new one besides its data: scheduled events, and XA transactions that wait for
# their client. Each method returns lines for the report; none of this fails a failover.

use constant LONGEST_LIST => 20;

has promotion => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::Promotion',
    required => 1,
    handles  => [qw(label survivor old_master journal)],
);

# Undefined unless we have started the scheduler. Before the strays are disabled, a reopening must not do that either.
has runs_events => ( is => 'rwp', isa => Bool );

sub start_events ($self) {
    my @lines;
    my $error = attempt { $self->_start_events( \@lines ) };
    push @lines, 'WARN: The scheduled events may not be running: ' . error_cause($error) if $error;
    return map { $self->label . ": $_" } @lines;
}

# Before the opening, after which clients prepare new ones. The rejoin compares the old master's with these.
sub list_prepared ( $self, $rows ) {
    my ( $label, @ids ) = ( $self->label );
    my $error = attempt { @ids = $self->survivor->server->xa->prepared($rows) };
    return "$label: WARN: Look for XA transactions in doubt with XA RECOVER: " . error_cause($error) if $error;
    $self->journal->note_later( prepared_xa => \@ids ) if !$self->survivor->snapshot->is_writable;
    return                                             if !@ids;
    my $snapshot = $self->survivor->snapshot;
    my $where    = $snapshot->logs_end_of_inherited_xa ? 'here' : 'here, then on every replica with sql_log_bin=0';
    return "$label: WARN: Prepared XA transactions are in doubt. End each $where, with XA COMMIT or XA ROLLBACK: "
        . _list( '; ', @ids ),
        $snapshot->forgets_xa
        ? "$label: WARN: Do so before it restarts. Roll back any that had ended before: without log_slave_updates, "
        . 'MySQL prepares those again after a restart.'
        : (),
        $self->old_master->label
        . ': WARN: Once it runs again it takes XA COMMIT for them, even behind the fence, and that commit is on no '
        . 'other server. Keep the transaction manager away from it.';
}

sub _start_events ( $self, $lines ) {
    my ( $record, $events ) = ( $self->old_master->record, $self->survivor->server->events );
    my $plan = MasterHA::Decision::ScheduledEvents->new(
        events   => [ $events->all ],
        schedule => $record->{is_old} ? undef : $record->{events}
    );
    if ( my @doubtful = $plan->in_doubt ) {
        push @$lines,
              'WARN: These events run nowhere, because it is not known whether they should. '
            . 'Enable those that you want with ALTER EVENT: '
            . _names(@doubtful);
    }
    if ( my @wanted = $plan->to_enable ) {
        my $error = attempt { $events->enable(@wanted) };
        push @$lines, $error
            ? 'WARN: Enable the events ' . _names(@wanted) . ' by hand: ' . error_cause($error)
            : 'OK: Enabled the events ' . _names(@wanted) . '.';
    }
    return if !$plan->needs_scheduler || $self->survivor->snapshot->variable('event_scheduler') eq 'ON';
    $events->stand_down( $plan->strays );
    $self->survivor->server->set_globals( event_scheduler => 'ON' );
    $self->_set_runs_events(1);
    return push @$lines, 'OK: Turned event_scheduler on.';
}

sub _names (@events) {
    return _list( ', ', map { $_->{name} } @events );
}

sub _list ( $separator, @items ) {
    my @rest = @items > LONGEST_LIST ? splice @items, LONGEST_LIST : ();
    return join( $separator, @items ) . ( @rest ? ' and ' . @rest . ' more' : q{} );
}

1;
