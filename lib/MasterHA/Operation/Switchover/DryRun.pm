package MasterHA::Operation::Switchover::DryRun;
use MasterHA::Class;

use List::Util      qw(pairmap);
use MasterHA::Error qw(attempt error_text);
use MasterHA::Operation::Switchover;
use MasterHA::Server::Activity;
use Types::Standard qw(ArrayRef);

# The dry run of a switchover: the same survey, refusals and election, but no lock, no journal and no change.

has preparation => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Switchover::Prepare',
    required => 1,
    handles  => [qw(cluster options)]
);
has _preflight => (
    is      => 'lazy',
    isa     => 'MasterHA::Operation::Switchover::Preflight',
    builder => sub ($self) { $self->preparation->preflight },
    handles => [qw(master successor is_moot)]
);
has _switchover => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover', handles => [qw(members)] );
has _refusals => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

sub _build__switchover ($self) {
    return MasterHA::Operation::Switchover->new( members => $self->preparation->draft( $self->_preflight ) );
}

# After text.
sub is_refused ($self) {
    return !!@{ $self->_refusals };
}

sub text ($self) {
    my ( $preflight, $number, @steps ) = ( $self->_preflight, 0 );
    my $error = attempt { $self->preparation->refuse_open_journal };
    return $preflight->moot_text . "\n" if !$error && $preflight->is_moot;
    push @{ $self->_refusals }, $error ? error_text($error) : $preflight->refusals;
    @steps = ( $self->_before_block, $self->_in_block, $self->_after_block ) if !$self->is_refused;
    return join q{}, "Plan for the switchover. Nothing is changed.\n\n",
        ( map { sprintf "%2d. %s\n", ++$number, join "\n      ", @$_ } @steps ),
        ( map { "\nWarning: $_\n" } $error ? () : $preflight->warnings ),
        map { "\nThe real run would be refused: $_\n" } @{ $self->_refusals };
}

sub _before_block ($self) {
    my ( $old, $new ) = $self->_masters;
    my @events = map { $_->{name} } $old->server->events->enabled;
    return (
        [
            sprintf( 'Switch from %s to %s.', $old->label, $new->label ),
            map { $_->[0]->label . " is not elected: $_->[1]." } $self->_preflight->decision->election->losers
        ],
        (
            map { [ 'Let clients in.', _on( $new, $new->server->set_statement( $_ => 'OFF' ) ) ] }
                $new->closing_switches
        ),
        $self->options->{pause_manager}            ? ['Have a running manager stand aside.']                 : (),
        $old->origin->{follows} && !$old->settings ? ["Test the old master's replication login."]            : (),
        $old->config->fence                        ? ['Make the old master start read-only from now on.']    : (),
        $self->options->{flush_tables} ? [ 'Flush tables.', _on( $old, MasterHA::Server::Activity->FLUSH ) ] : (),
        ["Drain the new master's lag."],
        @events ? [ 'Disable these events on the old master; they run on the new one once it is open.', @events ] : (),
        $self->_hook( 'Withdraw the address.', 'online_stop' ),
    );
}

sub _in_block ($self) {
    my ( $old,   $new )       = $self->_masters;
    my ( $block, $semi_sync ) = ( $self->_switchover->block, $self->members->journal->get('semi_sync') );
    return (
        [ sprintf( 'Block writes, for at most %g s.', $block->cap ), _on( $old, $block->statements ) ],
        ['Let the new master catch up, and write both positions to the journal.'],
        $semi_sync ? ["Turn semi-sync on, once $semi_sync->{wait_count} replica(s) can acknowledge."] : (),
        $self->_vip,
        $self->_hook( 'Activate the address.', 'online_start' ),
        [ 'Open the new master for writes.', _on( $new, $new->server->set_statement( read_only => 'OFF' ) ) ],
    );
}

sub _after_block ($self) {
    my ( $old,        $new )      = $self->_masters;
    my ( $switchover, $position ) = ( $self->_switchover, $new->snapshot->binlog_position );
    my @statements =
        map { _change( $_, $switchover->followers->follower($_)->changes($position) ) } $self->members->followers;
    my $is_pointed = $old->origin->{follows} && !$old->origin->{is_co_master};
    return (
        $switchover->block->takes_read_lock ? ['End the client sessions on the old master.'] : (),
        $new->config->skip_reset_slave
        ? [ "Stop the new master's applier.",  _on( $new, $new->replication->statement( STOP  => 'SQL_THREAD' ) ) ]
        : [ "Reset the new master's channel.", _on( $new, $new->replication->statement( RESET => 'ALL' ) ) ],
        @statements ? [ 'Repoint the other replicas, in parallel. Positions will have moved on by then.', @statements ]
        : (),
        $old->origin->{follows}
        ? [
            'Make the old master a replica.',
            $is_pointed ? _change( $old, $switchover->demotion->changes($position) ) : ()
            ]
        : ['Leave the old master read-only, outside the cluster.'],
        $switchover->ending->removes_conf
        ? [ sprintf 'If all went well, take [%s] out of %s.', $old->config->section, $self->cluster->config->path ]
        : (),
    );
}

sub _vip ($self) {
    return if !$self->_switchover->traffic->has_vip;
    require MasterHA::Routing::Vip;
    my $vip = MasterHA::Routing::Vip->new( cluster => $self->cluster );
    return [ 'Move the virtual IP.', $vip->describe( map { $_->config } $self->_masters ) ];
}

sub _hook ( $self, $purpose, $name ) {
    my @call = $self->_switchover->traffic->hook_arguments( $self->_masters );
    return [ $purpose, $self->cluster->hooks->command_line( $name, @call ) // return ];
}

sub _masters ($self) {
    return $self->members->old_master, $self->members->new_master;
}

sub _change ( $member, @changes ) {
    my @masked = pairmap { $a => $a eq 'password' ? 'xxx' : $b } @changes;
    return _on( $member, $member->replication->change_statement(@masked) );
}

sub _on ( $member, @statements ) {
    return map { $member->label . ": $_;" } @statements;
}

1;
