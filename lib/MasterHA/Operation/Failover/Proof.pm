package MasterHA::Operation::Failover::Proof;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::Proof;
use MasterHA::Error          qw(fail);
use MasterHA::Server::Survey qw(channels_from correct_gtid_slave_pos run_on_all);

our @EXPORT_OK = qw(prove_caught_up);

use constant ANSWER_SECONDS => 5;

# Asks every survivor anew, and dies unless the candidate has all that they have executed and all that was saved.
sub prove_caught_up ( $survivors, $candidate ) {
    my @others = grep { $_->id ne $candidate->id && $_->channel } $survivors->everyone;
    @others = grep { !$survivors->dropped->{ $_->id } || !$_->config->ignore_fail } @others;
    my $now = _channels( $candidate, grep { !$survivors->dropped->{ $_->id } } @others );
    fail( $candidate->label . ': it does not say what it has applied', kind => 'unreachable' )
        if !$now->{ $candidate->id };

    my @faults = MasterHA::Decision::Proof->new(
        candidate => $now->{ $candidate->id },
        others    => [ map { _other( $_, $now->{ $_->id } // $_->channel ) } @others ],
        pieces    => $survivors->tail->spool->pieces,
        uses_gtid => $survivors->uses_gtid,
    )->faults or return;
    fail( $candidate->label . ': it cannot be shown to have applied ' . join( '; ', @faults ), kind => 'unproved' );
}

sub _other ( $survivor, $channel ) {
    my $origin = $survivor->origin;
    return {
        label     => $survivor->label,
        channel   => $channel,
        uuid      => $origin->{source_uuid},
        server_id => $origin->{source_server_id}
    };
}

# By id, in one round for all.
sub _channels (@survivors) {
    my @asked   = grep { $_->server->is_connected } @survivors;
    my $answers = run_on_all( ANSWER_SECONDS, map { [ $_->server, [ _questions( $_->server->dialect ) ] ] } @asked );
    my %channels;
    for my $survivor ( grep { !$answers->{ $_->id }{error} } @asked ) {
        my ( $rows, $gtids ) = @{ $answers->{ $survivor->id }{results} };
        correct_gtid_slave_pos( $rows, $gtids->[0]{gtid_slave_pos} ) if $gtids;
        ( $channels{ $survivor->id } ) =
            grep { $_->name eq $survivor->settings->{name} } channels_from( $survivor->server, $rows );
    }
    return \%channels;
}

sub _questions ($dialect) {
    return $dialect->show_channels, $dialect->is_mariadb ? $dialect->select_gtids : ();
}

1;
