package MasterHA::Operation::Failover::Preflight;
use MasterHA::Class;

use List::Util                 qw(all);
use MasterHA::Check::OwnWrites qw(unwritten_replicas);
use MasterHA::Cluster::Origin  qw(origin_of);
use MasterHA::Decision::Failover;
use MasterHA::State::Journal;
use Types::Standard qw(Bool HashRef);

# Every reason to refuse a new failover, found before anything is changed; and the journal to open if there is none.

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',            required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );
has markers  => ( is => 'ro', isa => 'MasterHA::State::Markers',     required => 1 );
has old_master => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::OldMaster',
    required => 1,
    handles  => { dead => 'config', record => 'record' }
);
has options      => ( is => 'ro', isa => HashRef, required => 1 );
has is_monitored => ( is => 'ro', isa => Bool,    required => 1 );

has _decision => ( is => 'lazy', isa => 'MasterHA::Decision::Failover' );

sub refusals ($self) {
    my $topology = $self->topology;
    my @problems = $topology->problems;
    my $master   = $topology->master;
    return $self->_already_done // (), map { $_->text } @problems if @problems;
    return $self->_already_done // sprintf '%s is not the master: the replicas follow %s.', $self->dead->label,
        $master->label
        if $master->id ne $self->dead->id;
    return map { $_->text } $self->markers->findings, $self->_decision->refusals;
}

# The cluster has another master, so it needs no failover.
sub is_mistaken ($self) {
    my $master = $self->topology->master;
    return $master ? $master->id ne $self->dead->id : defined $self->_already_done;
}

sub draft_journal ($self) {
    my ( $topology, $dead ) = ( $self->topology, $self->dead );
    my @replicas = $topology->replicas;
    my %origins  = map { $_->id => origin_of($_) } @replicas;
    $_->{source_server_id} = $self->_master_id( $_->{source_server_id} ) for values %origins;

    my $journal = MasterHA::State::Journal->draft(
        $self->cluster->state, 'failover',
        old_master => { map { $_ => $dead->$_ } qw(id label hostname ip port section) },
        flavor     => $replicas[0]->flavor,
        uses_gtid  => $topology->uses_gtid ? 1 : 0,
        record     => $self->record,
        replicas   => \%origins,
        absent     => { map { $_->id => $_->error } $topology->absent },
        unproved   => [ map { $_->label } $self->_decision->unproved_absences ],
    );
    $journal->data->{spool} = $journal->id;
    return $journal;
}

# A replica that was repointed and has never connected still shows the server id of the master before.
sub _master_id ( $self, $shown ) {
    my %known = %{ $self->record->{server_ids} // {} };
    my $own   = delete $known{ $self->dead->id } // return $shown;
    return !defined $shown || grep( { $_ == $shown } values %known ) ? $own : $shown;
}

# An aborted failover may have spooled the only copy of some events. It still fits if no replica has moved since.
sub inheritable_spool ($self) {
    my $previous = MasterHA::State::Journal->last_move( $self->cluster->state );
    my $left_at  = $previous && $previous->{old_master}{id} eq $self->dead->id && $previous->{left_at} or return undef;
    my $is_unmoved = sub ($replica) {
        my ( $then, $now ) = ( $left_at->{ $replica->id }, $replica->channel->read );
        return $then && $now && $then->{file} eq $now->{file} && $then->{pos} == $now->{pos};
    };
    return ( all { $is_unmoved->($_) } $self->topology->replicas ) ? $previous->{spool} : undef;
}

sub _build__decision ($self) {
    my ( $topology, $options ) = ( $self->topology, $self->options );
    my $may_read = $self->is_monitored && !$options->{skip_save_master_binlog} && $self->old_master->ssh_reachable;
    return MasterHA::Decision::Failover->new(
        may_read_binlog => !!$may_read,
        accepts_loss    => !!$options->{accept_loss},
        is_unwritten    => unwritten_replicas( $self->cluster, $topology, $self->record ),
        map { $_ => $self->$_ } qw(topology record is_monitored)
    );
}

sub _already_done ($self) {
    my $previous = MasterHA::State::Journal->last_move( $self->cluster->state );
    return undef if !$previous || $previous->{old_master}{id} ne $self->dead->id || !$previous->{commit};
    return sprintf '%s has already been replaced by %s.', $self->dead->label, $previous->{commit}{new_master}{label};
}

1;
