package MasterHA::Node::Log::Difference;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Which of a server's transactions another server lacks, by GTID.

use MasterHA::Node::Gtid           qw(gtid_set);
use MasterHA::Node::Log::Directory qw(binlog_files);
use MasterHA::Node::Log::Event     qw(FIRST_OFFSET);
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::GtidEvent qw(earlier_gtids);

# $text is what the other server has. A MariaDB position cannot show that a history forked before it, so the text may
# also be a gtid_binlog_state, which names each server's newest: where a domain has several, only those servers count.
sub new ( $class, $text ) {
    my @parts = grep { length } split /,/, $text =~ s/\s+//gr;
    my $self  = bless { flavor => $text =~ /:/ ? 'mysql' : 'mariadb' }, $class;
    $self->{gtids} = gtid_set( $self->{flavor}, $text );
    for my $part ( $self->{flavor} eq 'mariadb' ? @parts : () ) {
        my ( $domain, $server, $number ) = split /-/, $part;
        $self->{newest}{$domain}{$server} = $number;
    }
    return $self;
}

sub lacks ( $self, $gtid ) {
    return !!1 if !$gtid || ( @$gtid == 3 ) != ( $self->{flavor} eq 'mariadb' );
    my $newest = $self->{newest}{ $gtid->[0] } // {};
    return keys %$newest > 1 ? $gtid->[2] > ( $newest->{ $gtid->[1] } // -1 ) : !$self->{gtids}->has(@$gtid);
}

# The start of the newest binlog before which nothing is lacking. Failing that, of the oldest, and a problem.
sub first_position ( $self, $logs ) {
    my @files = binlog_files($logs);
    my $lacking;
    for my $entry ( reverse @files ) {
        my $file   = MasterHA::Node::Log::File->new( $entry->{path} );
        my $format = $file->format // next;
        $lacking = join ',', map { $self->_lacking_part($_) } earlier_gtids($file);
        return { file => $entry->{name}, pos => FIRST_OFFSET } if !$lacking && $format->always_has_gtid_events;
    }
    return { file => $files[0]{name}, pos => FIRST_OFFSET },
        $lacking ? "$files[0]{path}, offset 4: the binlogs before it have been purged, and held $lacking" : undef;
}

sub _lacking_part ( $self, $gtids ) {
    my $text = $gtids->text or return;
    return $self->lacks( [ split /-/, $text ] ) ? $text                                       : () if $text !~ /:/;
    return $self->{flavor} eq 'mysql'           ? $gtids->minus( $self->{gtids} )->text || () : $text;
}

1;
