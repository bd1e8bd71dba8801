package MasterHA::Operation::Switchover::Members;
use MasterHA::Class;

use MasterHA::Cluster::Repoint;
use MasterHA::Decision::Switchover::Setback qw(contradiction);
use MasterHA::Error                         qw(attempt error_kind error_text fail);
use MasterHA::Operation::Switchover::Member;
use MasterHA::Server::AtOnce qw(map_at_once);
use Types::Standard          qw(Bool HashRef);

# Who is who in one switchover, as its journal says. All its parts work from this.

# For the sessions of a killed run, or our own last one, to end.
use constant RELOCK_SECONDS => 5;

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',                      required => 1, handles => ['log'] );
has journal  => ( is => 'ro', isa => 'MasterHA::State::Journal',               required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology',           required => 1 );
has guard    => ( is => 'ro', isa => 'MasterHA::Cluster::Locks',               required => 1 );
has locks    => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Locks', required => 1 );
has options  => ( is => 'ro', isa => HashRef, required => 1 );

has attach   => ( is => 'lazy', isa => 'MasterHA::Cluster::Repoint' );
has _members => ( is => 'lazy', isa => HashRef );

# True from the first thing that could make the new master writable.
has may_be_open =>
    ( is => 'rw', isa => Bool, lazy => 1, default => sub ($self) { $self->journal->is_resumed ? 1 : 0 } );

# True once this run has seen to it that the new master is read-only.
has has_closed_new_master => ( is => 'rw', isa => Bool, default => 0 );

sub old_master ($self) { return $self->_members->{ $self->journal->get('old_master')->{id} } }
sub new_master ($self) { return $self->_members->{ $self->journal->get('chosen') } }

sub everyone ($self) {
    return grep { defined } map { $self->_members->{ $_->id } } $self->cluster->config->servers;
}

sub followers ($self) {
    return grep { $_ != $self->old_master && $_ != $self->new_master } $self->everyone;
}

sub commit ($self) {
    return $self->journal->get('commit');
}

# Where the old master's binlog ends, as Member->reach takes it.
sub tail ($self) {
    return { position => $self->commit->{tail_end}, gtids => $self->commit->{tail_gtids} };
}

# The { host, port } by which that server is to know the new master.
sub address_for ( $self, $member ) {
    return $self->journal->get('addresses')->{ $member->id };
}

# Before a step on these servers that cannot be undone. It costs no round trip while their sessions last.
sub hold ( $self, @members ) {
    return $self->locks->hold( RELOCK_SECONDS, map { $_->server } @members );
}

sub hold_masters ($self) {
    $self->locks->hold_monitor_locks( 1, map { $_->server } $self->old_master, $self->new_master );
    return $self;
}

# A server that has gone fails later, alone.
sub hold_all ($self) {
    for my $member ( $self->everyone ) {
        my $error = attempt { $self->hold($member) };
        die $error if $error && error_kind($error) eq 'busy';
    }
    return;
}

# For a rerun: the locks, and proof that nobody has changed the cluster since.
sub reclaim ($self) {
    return $self if $self->journal->get('outcome');
    $self->hold_all;
    $self->locks->hold_monitor_locks( 1, grep { $_->is_connected } map { $_->server } $self->old_master,
        $self->new_master );
    my @contradictions = $self->contradictions( grep { $_->is_alive } map { $_->snapshot } $self->everyone );
    return $self if !@contradictions;
    fail(
        sprintf(
            'The switchover in the journal %s cannot be resumed, because the servers have changed since: %s. '
                . 'Nothing was done. Check the servers by hand, then move that file away',
            $self->journal->path, join '; ', @contradictions
        ),
        kind => 'stale'
    );
}

# Puts those variables back everywhere. One server's failure is reported and stops nothing.
sub give_back ( $self, @names ) {
    my %errors;
    for my $member ( $self->everyone ) {
        $errors{ $member->id } = attempt { $member->server->connect };
    }
    my @warnings = map_at_once {
        my $member = $_;
        my $error  = $errors{ $member->id } // attempt { $member->restore(@names) };
        return if !$error;
        return $member->label . ': could not put its settings back (they are in the history): ' . error_text($error);
    }
    $self->everyone;
    $self->log->warning($_) for @warnings;
    return;
}

sub hurry ($self) {
    map_at_once { $_->hurry } $self->new_master, $self->followers;
    return;
}

# How these snapshots of members differ from all that this switchover could have done.
sub contradictions ( $self, @snapshots ) {
    return map { $self->_contradiction( $self->_members->{ $_->id }, $_ ) } @snapshots;
}

sub _contradiction ( $self, $member, $snapshot ) {
    return contradiction(
        $snapshot,
        role => $member == $self->old_master ? 'old_master' : $member == $self->new_master ? 'new_master' : 'follower',
        channel_name  => $member->replication->name,
        was_read_only => $member->was_on('read_only') || $member == $self->new_master && $self->has_closed_new_master,
        source        => $member->settings,
        new_source    => $self->address_for($member),
        is_committed  => $self->commit,
        is_unopened   => !$self->may_be_open,
        is_given_up   => $self->journal->get('given_up'),
    ) // ();
}

sub _build__members ($self) {
    my $journal = $self->journal;
    my %origins = ( %{ $journal->get('replicas') }, $journal->get('old_master')->{id} => $journal->get('old_origin') );
    my %members;
    for my $id ( keys %origins ) {
        my $config = $self->cluster->server_config($id);
        next if !$config && $id ne $journal->get('chosen') && $id ne $journal->get('old_master')->{id};
        fail(     "$id has a part in the unfinished switchover in "
                . $journal->path
                . ', but is no longer in the config. Put it back' )
            if !$config;
        $members{$id} = MasterHA::Operation::Switchover::Member->new(
            server   => $self->cluster->server($config),
            snapshot => $self->topology->snapshot($id),
            origin   => $origins{$id},
            map { $_ => $self->$_ } qw(log guard),
        );
    }
    return \%members;
}

sub _build_attach ($self) {
    return MasterHA::Cluster::Repoint->new(
        cluster     => $self->cluster,
        source      => $self->new_master->config,
        old_source  => $self->old_master->config,
        source_user => $self->new_master->origin->{user},
    );
}

1;
