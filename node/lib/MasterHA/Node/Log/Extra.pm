package MasterHA::Node::Log::Extra;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# What a replica's errant transactions changed, as far as its binlogs tell within a time limit.

use List::Util                     qw(any);
use MasterHA::Node::Clock          qw(now);
use MasterHA::Node::Gtid           qw(gtid_set);
use MasterHA::Node::Log::Directory qw(binlog_files);
use MasterHA::Node::Log::Event     qw(FIRST_OFFSET);
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::GtidEvent qw(earlier_gtids);
use MasterHA::Node::Log::Summary   qw(summarize summary_text);
use MasterHA::Node::Log::Walk      qw(walk);

use constant MOST_CHANGES => 10;

# Takes { logs, flavor, gtids, seconds }, and for MariaDB the master's gtid_binlog_state as { known }.
# Returns { gtids, changes, is_complete }.
sub summarize_extra ( $request, $ = undef ) {
    my ( $is_extra, $has_extra )      = _tests($request);
    my ( $deadline, %seen, @changes ) = now() + $request->{seconds};
    my ( $from, $has_all )            = _start( $request->{logs}, $has_extra );
    my $is_complete = eval {
        my $walker =
            walk( logs => $request->{logs}, from => $from, on_read => sub () { die "late\n" if now() > $deadline } );
        while ( my $transaction = $walker->next_stretch ) {
            next if !any { $is_extra->(@$_) } @{ $transaction->{gtids} };
            my $summary = summarize($transaction);
            my @tables  = map { join '.', @$_ } @{ $summary->{tables} };
            push @changes, grep { !$seen{$_}++ } @tables && !$summary->{statements} ? @tables : summary_text($summary);
            return 0 if @changes > MOST_CHANGES;
        }
        return $has_all && !$walker->problem;
    };
    return { gtids => $request->{gtids}, changes => \@changes, is_complete => $is_complete ? 1 : 0 };
}

# Whether one GTID is errant, and whether a set has one. MariaDB names only the newest of a domain and server, which
# stands for all of theirs that the master has not seen. Older binlogs may be of the other flavor.
sub _tests ($request) {
    if ( $request->{flavor} eq 'mysql' ) {
        my $extra = gtid_set( mysql => $request->{gtids} );
        return sub (@gtid) { $extra->has(@gtid) },
            sub ($set) { ref $set eq ref $extra && !$extra->minus($set)->contains($extra) };
    }
    my %known    = ( $request->{known} // q{} ) =~ /(\d+-\d+)-(\d+)/ag;
    my %newest   = $request->{gtids}            =~ /(\d+-\d+)-(\d+)/ag;
    my $is_extra = sub ( $domain, $server, $number = 0 ) {
        return $newest{"$domain-$server"} && $number > ( $known{"$domain-$server"} // 0 );
    };
    return $is_extra, sub ($set) {
        any { /\A(\d+)-(\d+)-(\d+)\z/a && $is_extra->( $1, $2, $3 ) } split /,/, $set->text;
    };
}

# The newest binlog before which there is none; or else the oldest, which does not have all.
sub _start ( $logs, $has_extra ) {
    my @files = binlog_files($logs);
    for my $entry ( reverse @files ) {
        my $file = MasterHA::Node::Log::File->new( $entry->{path} );
        next if !$file->format || any { $has_extra->($_) } earlier_gtids($file);
        return { file => $entry->{name}, pos => FIRST_OFFSET }, 1;
    }
    return { file => $files[0]{name}, pos => FIRST_OFFSET }, 0;
}

1;
