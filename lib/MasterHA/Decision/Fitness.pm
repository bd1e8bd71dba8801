package MasterHA::Decision::Fitness;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(any first);

our @EXPORT_OK = qw(narrower_filter why_unfit why_ignored);

# Do a replica's settings let it stand in for the master? Replicas are of Decision::Replica.

# Why it may not become the master of the others, or undef. A filter moves positions and GTIDs as applying does, so
# nothing but the setting shows that rows are missing.
sub why_unfit ( $replica, @others ) {
    for my $other (@others) {
        my $why = _why_narrower( $replica, $other ) // _why_gtids_clash( $replica, $other );
        return $why if defined $why;
    }
    return undef;
}

# Why the follower would drop all that the source writes as master, or undef.
sub why_ignored ( $source, $follower ) {
    my ( $filters, $snapshot ) = ( $follower->filters,   $source->snapshot );
    my ( $id,      $domain )   = ( $snapshot->server_id, $snapshot->variable('gtid_domain_id') );
    my $lists = sub ( $name, $value ) {
        any { $_ eq $value } split /,/, $filters->{"Replicate_$name"} // q{};
    };
    return "IGNORE_SERVER_IDS has the server_id $id"          if $lists->( Ignore_Server_Ids => $id );
    return undef                                              if !defined $domain;
    return "IGNORE_DOMAIN_IDS has the gtid_domain_id $domain" if $lists->( Ignore_Domain_Ids => $domain );
    return "DO_DOMAIN_IDS lacks the gtid_domain_id $domain"
        if defined $filters->{Replicate_Do_Domain_Ids} && !$lists->( Do_Domain_Ids => $domain );
    return undef;
}

# A filter by which one server drops events, or keeps them out of its binlog, that the other has: as text, or undef.
# Each is [ its filters as a replica, its snapshot ].
sub narrower_filter ( $one, $other ) {
    my $has_binlog = $other->[1]->has_binlog;
    my ( $ours, $theirs ) = map { +{ %{ $_->[0] }, $has_binlog ? %{ $_->[1]->binlog_filters } : () } } $one, $other;
    my $name = ( first { _drops_more( $_, $ours, $theirs ) } sort keys %$ours ) // return undef;
    return "$name is '$ours->{$name}'";
}

sub _why_narrower ( $replica, $other ) {
    return undef if !$replica->config->check_repl_filter;
    my $filter = narrower_filter( map { [ $_->filters, $_->snapshot ] } $replica, $other ) // return undef;
    return "its $filter, so it drops or changes events that " . $other->label . ' keeps';
}

sub _drops_more ( $name, $ours, $theirs ) {

    # The two lists of wanted tables add up.
    if ( $name =~ /_Do_Table/ ) {
        my @lists = grep { defined $theirs->{$_} } qw(Replicate_Do_Table Replicate_Wild_Do_Table);
        return !@lists || any { !_is_within( $theirs->{$_}, $ours->{$_} ) } @lists;
    }
    my ( $own, $other ) = ( $ours->{$name}, $theirs->{$name} // return !!1 );
    return !_is_within( $other, $own )   if $name =~ /_Do_/;
    return !_is_within( $own,   $other ) if $name =~ /_Ignore_|skip_errors/;
    return $own ne $other;
}

sub _is_within ( $part, $whole ) {
    my %has = map { $_ => 1 } split /,/, $whole // q{};
    return !grep { !$has{$_} } split /,/, $part // q{};
}

# MySQL refuses a source whose transactions have GTIDs where the replica has none, and the reverse.
sub _why_gtids_clash ( $replica, $other ) {
    my ( $ours, $theirs ) = map { $_->snapshot->variable('gtid_mode') // q{} } $replica, $other;
    my $clashes =
        $theirs eq 'OFF' ? $ours =~ /\AON/ : $theirs eq 'ON' && $ours =~ /\AOFF/ && !$other->channel->assigns_gtids;
    return $clashes ? "its gtid_mode is $ours, which " . $other->label . " with $theirs could not follow" : undef;
}

1;
