package MasterHA::Operation::Failover::Preflight;
use MasterHA::Class;

use List::Util                qw(all);
use MasterHA::Cluster::Origin qw(origin_of);
use MasterHA::State::Journal;
use Types::Standard qw(HashRef InstanceOf Object);

# Every reason to refuse a new failover, found before anything is changed; and the journal to open if there is none.

has cluster            => ( is => 'ro', isa => InstanceOf ['MasterHA::Cluster'],            required => 1 );
has topology           => ( is => 'ro', isa => InstanceOf ['MasterHA::Decision::Topology'], required => 1 );
has [qw(dead markers)] => ( is => 'ro', isa => Object,  required => 1 );
has record             => ( is => 'ro', isa => HashRef, required => 1 );

sub refusals ($self) {
    my $topology = $self->topology;
    my @problems = $topology->problems;
    my $master   = $topology->master;
    return $self->_already_done // (), map { $_->text } @problems if @problems;
    return $self->_already_done // sprintf '%s is not the master: the replicas follow %s.', $self->dead->label,
        $master->label
        if $master->id ne $self->dead->id;
    return ( map { $_->text } $self->markers->findings ), $self->_absences, $self->_feeders, $self->_promoted;
}

sub draft_journal ($self) {
    my ( $topology, $dead ) = ( $self->topology, $self->dead );
    my @replicas = $topology->replicas;
    my %origins  = map { $_->id => origin_of($_) } @replicas;
    $_->{source_server_id} //= $self->record->{server_ids}{ $dead->id } for values %origins;

    my $journal = MasterHA::State::Journal->draft(
        $self->cluster->state, 'failover',
        old_master => { map { $_ => $dead->$_ } qw(id label hostname ip port section) },
        flavor     => $replicas[0]->flavor,
        uses_gtid  => $topology->uses_gtid ? 1 : 0,
        record     => $self->record,
        replicas   => \%origins,
        absent     => { map { $_->id => $_->error } $topology->absent },
    );
    $journal->data->{spool} = $journal->id;
    return $journal;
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

sub _absences ($self) {
    return map {
        sprintf '%s is not available (%s). It may hold commits that no other replica has. '
            . 'Bring it back, or set ignore_fail=1 in its section to go on without it.', $_->label, $_->error
    } grep { !$_->config->ignore_fail } $self->topology->absent;
}

sub _feeders ($self) {
    my $topology = $self->topology;
    return map {
        sprintf '%s replicates from %s, which looks like the feeder of a failover that another manager has begun. '
            . 'Finish that one, from its own work dir.', $_->label, $_->channel->source_text
    } grep {
        $topology->may_be_feeder( $_->channel )
            && ( $self->record->{sources}{ $_->id } // q{} ) ne $_->channel->source_text
    } $topology->replicas;
}

sub _promoted ($self) {
    return map {
        $_->label
            . ' is writable and has stopped replicating, so someone may have promoted it. If not, set read_only=1 there.'
    } grep { $_->looks_promoted } $self->topology->replicas;
}

sub _already_done ($self) {
    my $previous = MasterHA::State::Journal->last_move( $self->cluster->state );
    return undef if !$previous || $previous->{old_master}{id} ne $self->dead->id || !$previous->{commit};
    return sprintf '%s has already been replaced by %s.', $self->dead->label, $previous->{commit}{new_master}{label};
}

1;
