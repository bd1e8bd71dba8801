package MasterHA::Operation::Failover::Refusal;
use MasterHA::Class;

use MasterHA::Error qw(attempt error_code error_kind error_text);
use MasterHA::State::Journal;
use MasterHA::State::Refusals qw(load_refusals save_refusal);
use Types::Standard           qw(HashRef Maybe);

# A failover that ends before it has changed anything leaves a dead master, so somebody must hear of it.

has cluster    => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => [qw(log state)] );
has old_master => ( is => 'ro', isa => 'MasterHA::Operation::Failover::OldMaster', required => 1 );
has evidence   => ( is => 'ro', isa => Maybe [HashRef] );

# Returns a journal that is never opened, with an outcome; or undef if there is nothing to tell. $is_on_record says that
# the history has this attempt already.
sub record ( $self, $error, $is_on_record ) {
    return undef if error_kind($error) =~ /\A(?:master_alive|declined|signal)\z/ || error_code($error) eq 'not_master';
    my ( $dead, $evidence ) = ( $self->old_master->config, $self->evidence );
    my $journal = MasterHA::State::Journal->draft(
        $self->state, 'failover',
        old_master => { map { $_ => $dead->$_ } qw(id label hostname ip port section) },
        reason     => $evidence ? $evidence->{reason} : 'an operator declared it dead',
        record     => { seen_at => $self->old_master->record->{seen_at} // 0 },
        ended_at   => time,
        outcome    => { exit_code => 1, is_refused => 1, error => $self->log->masked( error_text($error) ) },
    );
    my $is_repeat;
    my $problem = attempt {
        $is_repeat = $evidence && grep { _repeats( $journal->data, $_ ) } ( load_refusals( $self->state ) )[0] // ();
        save_refusal( $self->state, $journal->data ) if !$is_repeat && !$is_on_record;
    };
    $self->log->error( error_text($problem) ) if $problem;
    return $is_repeat ? undef : $journal;
}

# A manager tries again and again, and so does one that is restarted. It is the same refusal unless the master has been
# seen alive since, or more than a figure has changed.
sub _repeats ( $new, $old ) {
    my ( $now, $then ) = map { $_->{outcome}{error} =~ s/(?<![\w.:])[\d.:]+(?= )//agr } $new, $old;
    my ( $seen, $seen_then ) = map { $_->{record}{seen_at} } $new, $old;
    return
           $new->{old_master}{id} eq $old->{old_master}{id}
        && $now eq $then
        && ( $seen ? $seen <= $seen_then : !$seen_then );
}

1;
